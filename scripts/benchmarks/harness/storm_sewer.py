"""A small storm sewer in EPA's SWMM. Its flood volume is exactly 0 in most storms."""

import tempfile
from pathlib import Path

# Two catchments drain through two manholes and two pipes, under a triangular storm of one hour.
NETWORK = """\
[OPTIONS]
FLOW_UNITS CMS
FLOW_ROUTING DYNWAVE
START_DATE 01/01/2020
END_DATE 01/01/2020
END_TIME 01:30:00
WET_STEP 00:01:00
ROUTING_STEP 5
VARIABLE_STEP 0
THREADS 1
[RAINGAGES]
gage INTENSITY 0:10 1.0 TIMESERIES storm
[SUBCATCHMENTS]
upper gage first 3 {imperviousness} 200 1 0
lower gage second 2 {imperviousness} 150 1 0
[SUBAREAS]
upper 0.013 0.2 1.5 5 25 OUTLET
lower 0.013 0.2 1.5 5 25 OUTLET
[INFILTRATION]
upper 60 6 4 7 0
lower 60 6 4 7 0
[JUNCTIONS]
first 2 1.5
second 1 1.8
[OUTFALLS]
river 0 FREE
[CONDUITS]
upstream first second 150 {roughness} 0 0
downstream second river 150 {roughness} 0 0
[XSECTIONS]
upstream CIRCULAR 0.4 0 0 0
downstream CIRCULAR 0.5 0 0 0
[TIMESERIES]
{storm}
"""
STORM_PROFILE = 0.2, 0.5, 1.0, 0.7, 0.4, 0.2


def compute_flood_volume(intensity: float, imperviousness: float, roughness: float) -> float:
    """Return the cubic metres that leave the manholes, for a peak `intensity` in mm/h."""
    from swmm.toolkit import solver

    storm = "\n".join(f"storm 0:{10 * i:02} {intensity * share}" for i, share in enumerate(STORM_PROFILE))
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"sewer.{suffix}") for suffix in ("inp", "rpt", "out")]
        paths[0].write_text(NETWORK.format(imperviousness=imperviousness, roughness=roughness, storm=storm))
        solver.swmm_open(*map(str, paths))
        solver.swmm_start(0)
        while solver.swmm_stride(3600):
            pass
        volume = sum(solver.node_get_stats(index).volFlooded for index in range(2))
        solver.swmm_end()
        solver.swmm_close()
    return volume
