"""Features of a pretrained ResNet, into scikit-learn. It needs the extras `hub` and `sklearn`."""

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nnet
from nnet.data import Loader, open_data

net = nnet.load("hf:timm/resnet18.a1_in1k", settings={"height": 112, "width": 112})
batch = next(iter(Loader(open_data("fashion-sample").train, 400, size=(112, 112), channels=3)))

features = net.embed(batch.images)
model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
print(f"{features.shape[1]} features for each image")
print(f"accuracy {cross_val_score(model, features, batch.targets).mean():.3f}")
