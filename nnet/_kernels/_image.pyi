from nnet._support.arrays import Array

def render(
    images: Array,
    picks: Array,
    batch: Array,
    views: Array,
    pixel_range: float,
    filter: int,
    background: float,
) -> None: ...
def sample_nearest(mask: Array, result: Array, matrix: Array, outside: int) -> None: ...
def mix(batch: Array, after: Array, boxes: Array, shares: Array) -> None: ...
