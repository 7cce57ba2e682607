"""Files are stored by owner and path, and found by their MD5 through a global index.

Run: .venv/bin/python examples/files_by_md5.py [FILES]
"""

import hashlib
import sys
import tempfile

import polydex


def md5(number):
    return hashlib.md5(f"contents {number}".encode(), usedforsecurity=False).hexdigest()


def main(count=100_000):
    with tempfile.TemporaryDirectory() as folder, polydex.open(folder) as db:
        key = [{"name": "owner", "type": "string"}, {"name": "path", "type": "string"}]
        db.create_table("files", primary_key=key, columns={"md5": "string", "size": "integer"})
        # Every file has a twin, as when two people upload the same thing.
        files = [
            {"owner": f"u{n % 997}", "path": f"/photos/{n}.jpg", "md5": md5(n // 2), "size": 1000 + n // 2}
            for n in range(count)
        ]
        for start in range(0, count, 2000):
            db.write("files", [{"put": file} for file in files[start : start + 2000]])

        # One fixed look-up on a column outside the key is the case for a global index. An MD5 spreads evenly, and
        # with `size` included the query never touches the table.
        db.create_index("files", "by_md5", kind="global", key=["md5"], include=["size"])
        db.wait_for_index("files", "by_md5")

        comparison = db.compare("files", where={"term": {"md5": md5(21)}}, columns=["size"])
        for file in comparison["result"]["rows"]:
            print(f"{file['owner']} has {file['path']} ({file['size']:,} bytes)")
        for path in comparison["paths"]:
            print(f"{path['path']}: {path['examined']:,} examined in {path['ms']:.2f} ms")
        print(f"The planner chooses {comparison['chosen']}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
