"""A few model-written rows in the benchmarks' own formats, and an empty wheel."""

import zipfile

MRPC_HEADER = "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
MRPC = {
    "msr_paraphrase_train.txt": MRPC_HEADER
    + '1\t1\t2\t"We won , he said .\tHe said that they won .\n'
    + "0\t3\t4\tShares fell .\tRain fell .\n"
    + "1\t3\t6\tThe vote is today .\tThey vote today .\n"
    + "0\t7\t8\tOil rose .\tThe jury rose .\n",
    "msr_paraphrase_test.txt": MRPC_HEADER + "1\t9\t10\tIt closed .\tIt shut .\n",
    "mrpc_dev_ids.tsv": "3\t4\n",
}
SST2 = {
    "train.tsv": "sentence\tlabel\na joy \t1\na slog \t0\nwarm and wise \t1\nlimp \t0\n",
    "dev.tsv": "sentence\tlabel\nthin stuff \t0\na delight \t1\n",
    "test.tsv": "index\tsentence\n0\tso-so\n",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def write_wheel(folder, name):
    folder.mkdir(exist_ok=True)
    info = f"{name}-1.0.dist-info"
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
