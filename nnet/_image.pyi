from nnet.tensor import Array

def place(
    images: Array,
    picks: Array,
    batch: Array,
    resized_height: int,
    resized_width: int,
    moves: Array,
    pixel_range: float,
) -> None: ...
