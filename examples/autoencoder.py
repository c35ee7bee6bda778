"""An autoencoder: the targets are the images, and a layer in the middle gives their codes."""

import numpy as np
from PIL import Image

import nnet
from nnet.data import Loader, open_data
from nnet.layers import Activation, Conv, Cost, Deconv

source = open_data("fashion-sample").train
images = next(iter(Loader(source, batch=len(source)))).images
train, unseen = images[:-200], images[-200:]

code = Conv(2, 3, padding=1)  # 7x7x2 numbers, for 28x28 pixels
encoder = [Conv(16, 4, 2, 1), Activation("relu"), Conv(32, 4, 2, 1), Activation("relu"), code]
decoder = [Conv(32, 3, padding=1), Activation("relu"), Deconv(16, 4, 2, 1), Activation("relu")]
net = nnet.build(
    [*encoder, *decoder, Deconv(1, 4, 2, 1), Activation("logistic"), Cost()],
    input_shape=(28, 28, 1),
    settings={"batch": 32, "epochs": 2, "optimizer": "adam", "learning_rate": 0.005},
)
nnet.train(net, (train, train), valid=(unseen, unseen))

restored = net.predict(unseen)
pairs = np.vstack([np.hstack(list(unseen[:12])), np.hstack(list(restored[:12]))])
Image.fromarray((255 * pairs[..., 0]).astype(np.uint8)).save("restored.png")
print("codes of shape", net.predict(unseen, layer=code).shape)
print(f"variance explained {1 - np.mean((restored - unseen) ** 2) / unseen.var():.3f}")
