"""What the tests of tuning and settings share."""

import json
import os

from support import tilewave

LAYER = "conv dtype=f32 input=1x32x24x24 weight=32x32x3x3 pad=1"
NEAR_LAYER = "conv dtype=f32 input=1x32x28x28 weight=32x32x3x3 pad=1"
FAR_LAYER = "conv dtype=f32 input=1x32x64x64 weight=32x32x3x3 pad=1"
PRODUCT = "matmul dtype=f32 m=8 n=48 k=40"


class User:
    """Runs the command with a database and a config file of its own."""

    def __init__(self, folder):
        self.db, self.config = folder / "tuning ?#%é", folder / "settings/config.toml"
        own = {"TILEWAVE_DB_PATH": str(self.db), "TILEWAVE_CONFIG": str(self.config)}
        self.env = os.environ | own

    def __call__(self, *arguments, stdin=b"", **variables):
        return tilewave(*arguments, stdin=stdin, env=self.env | variables)

    def one(self, *arguments, **variables):
        result = self(*arguments, "--json", **variables)
        assert result.returncode == 0, result.stderr
        (record,) = result.records
        return record

    def records(self):
        return self("db", "list", "--json").records

    def files(self):
        return sorted(self.db.glob("*.sqlite"))

    def plant(self, problem, solver, **fields):
        """Stores a record that no search would, so that its effect is plain."""
        self("tune", PRODUCT)
        (record,) = self.records()
        self("db", "clean")
        record |= {"problem": problem, "solver": solver} | fields
        assert self("db", "import", "-", stdin=json.dumps(record).encode()).returncode == 0
        return record
