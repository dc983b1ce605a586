import math


def f(a, w, k):
    if a > 0.9:
        return math.nan
    y = k * math.sqrt(a + w[0] ** 2) + abs(w[1] - 1)
    return {"y": y, "u": [a, a * w[0], math.tanh(w[1])], "d(y)/d(w2)": math.copysign(1, w[1] - 1)}
