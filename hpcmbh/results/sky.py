"""Sky maps on the HEALPix grid."""

import json
from pathlib import Path

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.output import optional_library
from hpcmbh.results.run import Run
from hpcmbh.results.trust import metadata

_FINEST_ORDER = 10
_SAMPLES_PER_PIXEL = 10


def sky_map(run: Run, source: int, *, equatorial: bool = False) -> np.ndarray:
    """Return a source's probability in each pixel, in nested order, on ecliptic or ICRS axes.

    The grid is the finest, up to nside 1024, on which the samples still fill their pixels.
    """
    healpix = optional_library("astropy_healpix")
    from astropy.coordinates import SkyCoord
    from astropy.units import rad

    draws = run.draws(source)
    if not len(draws["draw"]):
        raise InputError(f"{run.path}: no posterior draw holds source {source}")
    longitude, latitude = draws["ecliptic_longitude"] * rad, draws["ecliptic_latitude"] * rad
    if equatorial:
        # The samples are turned before they are binned, since turning a map would blur it.
        turned = SkyCoord(longitude, latitude, frame="barycentricmeanecliptic").icrs
        longitude, latitude = turned.ra, turned.dec
    pixels = healpix.lonlat_to_healpix(longitude, latitude, 2**_FINEST_ORDER, order="nested")
    order = _FINEST_ORDER
    while order and len(pixels) < _SAMPLES_PER_PIXEL * len(np.unique(pixels)):
        order, pixels = order - 1, pixels // 4
    return np.bincount(pixels, minlength=12 * 4**order) / len(pixels)


def write_sky_map(run: Run, source: int | None, path: Path) -> None:
    """Write `sky_map` as a FITS table. It is equatorial, as ligo.skymap requires."""
    from astropy.io import fits

    if source is None and len(run.sources) != 1:
        raise InputError(f"{run.path} has {len(run.sources)} sources; map one with --source N")
    probability = sky_map(run, source or 0, equatorial=True)
    column = fits.Column("PROB", format="E", unit="pix-1", array=probability)
    table = fits.BinTableHDU.from_columns([column])
    table.header.update(
        PIXTYPE="HEALPIX",
        ORDERING="NESTED",
        COORDSYS="C",
        NSIDE=round(np.sqrt(len(probability) / 12)),
        INDXSCHM="IMPLICIT",
        FIRSTPIX=0,
        LASTPIX=len(probability) - 1,
        CREATOR="hpcmbh",
    )
    about = metadata(run, {source or 0: ""})
    table.header["COMPLETE"], table.header["FIT"] = about["complete"], about["fit"]
    table.header["WARNINGS"] = json.dumps(about["warnings"])
    if "mission_epoch" in about:
        table.header["MISSION0"] = about["mission_epoch"], "mission_epoch, in s"
    table.writeto(path, overwrite=True)
