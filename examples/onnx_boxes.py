"""From a photograph to boxes with ONNX Runtime, NumPy and Pillow. It does not import nnet.

nnet export runs/detector-1/best.safetensors --to detector.onnx
python examples/onnx_boxes.py detector.onnx photo.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

THRESHOLD, MOST_OVERLAP = 0.25, 0.45

session = onnxruntime.InferenceSession(sys.argv[1])
about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
_, channels, height, width = session.get_inputs()[0].shape

photo = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB" if channels == 3 else "L")
zoom = np.divide((width, height), photo.size)
if about["preprocess"]["resize"] == "letterbox":
    zoom[:] = zoom.min()
size = np.round(zoom * photo.size).astype(int)
margin = ((width, height) - size) // 2
canvas = Image.new(photo.mode, (width, height), "gray")
canvas.paste(photo.resize(size.tolist(), Image.Resampling.BILINEAR), margin.tolist())
pixels = np.atleast_3d(np.asarray(canvas, np.float32) / 255).transpose(2, 0, 1)

# Each row is centre x, y, width and height from 0 to 1, objectness, and the classes.
(rows,) = session.run(["output"], {"images": pixels[None]})[0]
scores = rows[:, 4:5] * rows[:, 5:]
sizes = rows[:, 2:4] * (width, height) / zoom
lows = (rows[:, :2] * (width, height) - margin) / zoom - sizes / 2


def overlap(a: int, b: int) -> float:
    sides = np.minimum(lows[a] + sizes[a], lows[b] + sizes[b]) - np.maximum(lows[a], lows[b])
    common = sides.clip(0).prod()
    return common / (sizes[a].prod() + sizes[b].prod() - common)


kept: list[tuple[int, int]] = []
for box, kind in sorted(np.argwhere(scores > THRESHOLD).tolist(), key=lambda at: -scores[*at]):
    if all(k != kind or overlap(box, b) <= MOST_OVERLAP for b, k in kept):
        kept.append((box, kind))
        name = about["names"][kind] if about["names"] else str(kind)
        place = [*lows[box].round(1), *sizes[box].round(1)]
        print(json.dumps({"name": name, "score": round(float(scores[box, kind]), 3), "box": place}))
