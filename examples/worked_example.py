"""Malinowski's target test on five rows: a, b and c span a plane, x lies in it, and y does not."""

import polars as pl

import subspace_fill as sf

table = pl.DataFrame(
    {
        "a": [2.0, 1, 4, 3, 6],
        "b": [3.0, 0, 5, 2, 7],
        "c": [4.0, -1, 6, 1, 8],
        "x": [1.0, 2, 3, None, 5],
        "y": [1.0, 1, None, 1, 1],
    }
)
print(table)

for name in ("x", "y"):
    test = sf.target_test(table, name, basis=["a", "b", "c"], rank=2)
    fill = test.filled.filter(table[name].is_null()).item()
    iterates = ", ".join(f"{value:.6f}" for value in test.iterates(3)[:, 0])
    print(f"\nTarget test of {name} against the plane of a, b and c: {test.verdict}")
    print(f"  repeated projection takes the missing cell to {iterates}, ...")
    print(f"  the limit is {fill:.6f}, where the column's mean would give {table[name].mean()!s}")
    print(f"  the distance from the plane is then {test.residual:.6f}")

print('\nfill(["a", "b", "c", "x"], rank=2) finds the same x:')
with pl.Config(float_precision=4):
    print(sf.fill(table, ["a", "b", "c", "x"], rank=2).drop("y"))
