"""The posterior of a calibration, as rows of a table for a terminal."""

import math

from alwpr_cli.analysis.protocol import Results


def format_posterior_rows(results: Results) -> list[list[str]]:
    """Return a header and a row per parameter, or the header alone if `results` have no posterior."""
    rows = [["", "mean", "std", "95% credible interval", "std / prior std"]]
    for name, summary in results.get("posterior", {}).items():
        ratio = f"{summary['std_ratio']:.2g}" if "std_ratio" in summary else ""
        if quantiles := summary["quantiles"]:
            mean, std = summary["mean"], summary["std"]
            spec = f".{3 + max(0, math.floor(math.log10(abs(mean) / std))) if mean and std else 6}g"
            interval = f"[{quantiles['0.025']:{spec}}, {quantiles['0.975']:{spec}}]"
            rows.append([name, f"{mean:{spec}}", f"{std:.3g}", interval, ratio])
        for level, probability in summary.get("probabilities", {}).items():
            rows.append([f"P({name} = {level})", f"{probability:.3f}", "", "", ""])
    return rows


def format_calibration_header(results: Results) -> list[str]:
    """Return lines on the measurements, the checks and their warnings, if `results` have a posterior."""
    if not (checks := results.get("calibration")):
        return []
    return [
        f"Measurements: {checks['measured_values']} values of {checks['measurements']}, as of the last fit.",
        f"Surrogate error {checks['surrogate_error']:.2g}, RMS residual {checks['rms_residual']:.2g}, "
        f"{checks['effective_sample_size']} effective samples, R-hat {checks['r_hat']:.2f}.",
        *(f"Warning: {warning}" for warning in checks["warnings"]),
    ]
