from nnet._support.arrays import Array

def nearest(boxes: Array, truths: Array, images: Array) -> tuple[Array, Array]: ...
def suppress(boxes: Array, classes: Array, limit: float, beta: float, most: int) -> Array: ...
def match(
    boxes: Array,
    classes: Array,
    truths: Array,
    truth_classes: Array,
    counted: int,
    crowds: Array,
    limits: Array,
) -> Array: ...
