"""A data analysis in steps: a CSV goes in, and a table and a plot come out.

Usage: analyse_csv.py DATA.csv PLOT.png. The first column is a category, and the others are numbers.
"""

import sys
from pathlib import Path

import agentbox

# What a model might write, a step at a time.
LOAD = "import pandas\ndata = pandas.read_csv('data.csv')"
TABLE = "totals = data.groupby(data.columns[0]).sum()\ntotals"
PLOT = "totals.plot.bar()"


def main(data: str, plot: str) -> None:
    with agentbox.Sandbox() as box, box.session() as session:
        session.write_file("data.csv", Path(data).read_bytes())
        session.run(LOAD).check()
        [table] = session.run(TABLE).check().displays
        [figure] = session.run(PLOT).check().displays
    print(table.text)
    Path(plot).write_bytes(figure["image/png"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
