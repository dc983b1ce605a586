import numpy as np


def f(layers, metal, load, k):
    t = np.linspace(0, 1, 5 + layers)
    gain = {"tin": 1.0, "lead": 1.1, "zinc": 0.9}[metal]
    return {"t": t, "v": gain * load * t, "overload": max(load - 5 * k.mean(), 0)}
