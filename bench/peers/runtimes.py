"""ONNX Runtime, OpenVINO and OpenCV as contestants, in float32."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def onnx_runtime(folder: str, threads: int) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(Path(folder, "model.onnx")), options)
    return _checked(lambda x: session.run(None, {"x": x})[0], folder)


def openvino(folder: str, threads: int) -> Callable[[], object]:
    import openvino

    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    model = openvino.Core().compile_model(str(Path(folder, "model.onnx")), "CPU", options)
    request = model.create_infer_request()
    return _checked(lambda x: request.infer([x], share_inputs=True)[0], folder)


def opencv(folder: str, threads: int) -> Callable[[], object]:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromDarknet(f"{folder}/model.cfg", f"{folder}/model.weights")
    heads = net.getUnconnectedOutLayersNames()

    def predict() -> Any:
        net.setInput(x)
        return net.forward(heads)

    with np.load(Path(folder, "expected.npz")) as expected:
        x = np.ascontiguousarray(expected["x"].transpose(0, 3, 1, 2))
        # It zeroes the classes that score little.
        found, boxes = np.concatenate(predict())[:, :5], expected["y"][0, :, :5]
        np.testing.assert_allclose(found, boxes, rtol=2e-3, atol=1e-4, equal_nan=False)
    return predict


def _checked(predict: Callable[[np.ndarray], np.ndarray], folder: str) -> Callable[[], object]:
    """Each runtime gets its input in its own layout, and must give nnet's answer."""
    with np.load(Path(folder, "expected.npz")) as expected:
        x = np.ascontiguousarray(expected["x"].transpose(0, 3, 1, 2))
        np.testing.assert_allclose(predict(x), expected["y"], rtol=1e-3, equal_nan=False)
    return lambda: predict(x)
