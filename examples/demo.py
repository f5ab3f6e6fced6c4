"""Digits from a second, worse scanner. The shift is simulated: half the images are blurred and faded."""

from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import kcov

X, y = load_digits(return_X_y=True)
X_source, X_target, y_source, y_target = train_test_split(X, y, test_size=0.5, random_state=0)
X_target = 0.6 * gaussian_filter(X_target.reshape(-1, 8, 8), (0, 0.9, 0.9)).reshape(-1, 64) + 3
print(__doc__)
print("Accuracy on the target, whose labels only score the result:")

for model in (kcov.KWC(), kcov.KOT()):
    Z_source, Z_target = model.fit_transform(X_source, X_target)
    accuracy = SVC(C=10).fit(Z_source, y_source).score(Z_target, y_target)
    print(f"  {type(model).__name__ + ', then an SVM':24}{accuracy:6.1%}")

classifier = kcov.AlignedClassifier().fit(X_source, y_source, X_target)
print(f"  {'AlignedClassifier':24}{classifier.score(X_target, y_target):6.1%}")

plain = SVC(C=10, gamma=classifier.gamma_).fit(X_source, y_source)
print(f"  {'SVM without alignment':24}{plain.score(X_target, y_target):6.1%}")
