"""Redraw docs/pictures/bike-hours.png: `python scripts/draw_bike_hours.py hour.csv`.

The table is the hourly file of the UCI Bike Sharing data, by H. Fanaee-T and J. Gama.
"""

import argparse
from pathlib import Path

import pandas as pd
from PIL import Image

from calm_service import CALMRegressor

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "pictures" / "bike-hours.png"
CREDIT = "Data: UCI Bike Sharing, by H. Fanaee-T and J. Gama"
FEATURES = ["hr", "workingday", "yr", "season", "weathersit", "temp", "hum", "windspeed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    rides = pd.read_csv(parser.parse_args().table)
    X = rides[FEATURES].assign(workingday=rides.workingday == 1, yr=rides.yr + 2011)
    X = X.astype(dict.fromkeys(["hr", "yr", "season", "weathersit"], "category"))
    # Features that were split by the hour would take over part of its effect.
    estimator = CALMRegressor(max_partition_depth=2, partition_features=["hr"])
    estimator.fit(X, rides.cnt.rename("the count of rides"))
    figure, ax = estimator.plot_curves("hr", show_plot=False)
    ax.set_xlabel(CREDIT, loc="right", size=7.5, color="dimgrey")
    figure.savefig(PICTURE, dpi=120, bbox_inches="tight")
    # A palette makes the file smaller.
    Image.open(PICTURE).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(PICTURE)


if __name__ == "__main__":
    main()
