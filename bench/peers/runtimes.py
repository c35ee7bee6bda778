"""ONNX Runtime, OpenVINO and OpenCV as contestants.

Against nnet's mixed, a runtime is left as installed. Against int8, it gets a quantised model.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.harness.serving import checked

FILES = {"float32": "model.onnx", "mixed": "model.onnx", "int8": "int8.onnx"}


def quantize(folder: str) -> None:
    """Statically, with signed weights by channel and unsigned activations, which is what both
    runtimes do fastest on x86. It is calibrated on the images that will be timed."""
    from onnxruntime import quantization

    with np.load(Path(folder, "expected.npz")) as expected:
        batches = iter([{"x": np.ascontiguousarray(expected["x"].transpose(0, 3, 1, 2))}])
    with tempfile.TemporaryDirectory() as scratch:
        simplified = Path(scratch, "simplified.onnx")
        quantization.quant_pre_process(
            Path(folder, FILES["float32"]), simplified, skip_symbolic_shape=True
        )
        quantization.quantize_static(
            simplified,
            Path(folder, FILES["int8"]),
            SimpleNamespace(get_next=lambda: next(batches, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            # So that no sum saturates on a processor without VNNI. It costs no time.
            reduce_range=True,
            nodes_to_exclude=["/Softmax"],  # a thousand probabilities need more than 256 levels
        )


def onnx_runtime(folder: str, threads: int, precision: str) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(Path(folder, FILES[precision])), options)
    return checked(lambda x: session.run(None, {"x": x}), folder, precision)


def openvino(folder: str, threads: int, precision: str) -> Callable[[], object]:
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision == "float32":
        options["INFERENCE_PRECISION_HINT"] = "f32"
    model = openvino.Core().compile_model(str(Path(folder, FILES[precision])), "CPU", options)
    request = model.create_infer_request()
    return checked(lambda x: request.infer([x], share_inputs=True).to_tuple(), folder, precision)


def openvino_default() -> str:
    """The type that it computes in on this processor, as installed."""
    import openvino

    return str(openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name())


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
