def f(a, x):
    return {"y": a * x + 0.1 * abs(a - 1)}
