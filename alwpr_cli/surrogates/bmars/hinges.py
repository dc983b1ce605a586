"""Basis functions: products of polynomial hinges (Stripling and McClarren 2011, Eq. 1).

A hinge is a row (input, order, knot, slope) that represents max(0, slope * (x[input] - knot)) ** order. A
basis is an (interaction limit, 4) array of hinges in distinct inputs, padded with rows of zeros. Points are
stored transposed, (d, n), so that the inner loops are contiguous.
"""

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.jit import compile_kernel

INPUT, ORDER, KNOT, SLOPE = range(4)
# A ramp is at most 1 within the bounds. Beyond them it is clipped here, which bounds the extrapolation.
MAX_RAMP = 1.5

# No kernel allocates, so reference counting is off: it would take a third of a step.
# Sums may be reordered, which lets them use vector instructions.
kernel = compile_kernel(error_model="numpy", fastmath={"reassoc", "contract", "nsz"}, _nrt=False)


def rescale_bases(bases: FloatArray, bounds: FloatArray) -> FloatArray:
    """Return `bases` with the same knots, and with hinges that reach 1 at the wider (2, d) `bounds`."""
    bases = bases.copy()
    is_used = bases[..., ORDER] > 0
    hinges = bases[is_used]
    ends = bounds[(hinges[:, SLOPE] > 0).astype(int), hinges[:, INPUT].astype(int)]
    bases[is_used, SLOPE] = 1 / (ends - hinges[:, KNOT])
    return bases


@kernel
def count_hinges(basis: FloatArray) -> int:
    """Return the interaction degree of `basis`."""
    count = 0
    while count < len(basis) and basis[count, ORDER] > 0:
        count += 1
    return count


@kernel
def _multiply_by_hinge(out: FloatArray, points: FloatArray, hinge: FloatArray, order: float) -> None:
    """Multiply the (n,) `out` by `hinge` raised to `order`, from 0 (a step function) to 3."""
    x, knot, slope = points[int(hinge[INPUT])], hinge[KNOT], hinge[SLOPE]
    for i in range(len(out)):
        ramp = min(slope * (x[i] - knot), MAX_RAMP)
        power = (ramp if order > 0 else 1.0) * (ramp if order > 1 else 1.0) * (ramp if order > 2 else 1.0)
        out[i] *= power if ramp > 0 else 0.0


@kernel
def evaluate_basis(basis: FloatArray, points: FloatArray, out: FloatArray) -> None:
    """Write Eq. 1 at (d, n) `points` to the (n,) `out`."""
    for i in range(len(out)):
        out[i] = 1.0
    for h in range(count_hinges(basis)):
        _multiply_by_hinge(out, points, basis[h], basis[h, ORDER])


@kernel
def differentiate_basis(basis: FloatArray, hinge_index: int, points: FloatArray, out: FloatArray) -> None:
    """Write the derivative by the input of hinge `hinge_index`, at (d, n) `points`, to the (n,) `out`."""
    inner_derivative = basis[hinge_index, ORDER] * basis[hinge_index, SLOPE]
    for i in range(len(out)):
        out[i] = inner_derivative
    for h in range(count_hinges(basis)):
        _multiply_by_hinge(out, points, basis[h], basis[h, ORDER] - (h == hinge_index))


@kernel
def accumulate_bases(
    bases: FloatArray,
    row_starts: IntArray,
    sum_indices: IntArray,
    weights: FloatArray,
    points: FloatArray,
    work: FloatArray,
    out: FloatArray,
) -> None:
    """Add weighted bases at (d, n) `points` to the (sums, n) `out`, evaluating each basis once.

    `row_starts`, `sum_indices` and `weights` are a (bases, sums) matrix in CSR format.
    """
    for b in range(len(bases)):
        evaluate_basis(bases[b], points, work)
        for entry in range(row_starts[b], row_starts[b + 1]):
            total, weight = out[sum_indices[entry]], weights[entry]
            for i in range(len(work)):
                total[i] += weight * work[i]
