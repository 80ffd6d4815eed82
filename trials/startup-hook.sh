# shellcheck shell=bash
# Determined sources this file, under `set -e`, each time it starts a trial's container.
# It installs what the image lacks, and needs neither root nor a home folder that it can write.
# pip's own variables choose the source: PIP_INDEX_URL, or PIP_NO_INDEX with PIP_FIND_LINKS.

nlptrials_missing() {
    python3 - <<'PYTHON'
import sys

if sys.version_info < (3, 11):
    sys.exit(
        "nlptrials needs Python 3.11 or newer, and this image has %d.%d. "
        "Set environment.image to a newer one." % sys.version_info[:2]
    )

from importlib import metadata

from packaging.requirements import Requirement

with open("requirements.txt", encoding="utf-8") as lines:
    for line in filter(None, (line.partition("#")[0].strip() for line in lines)):
        wanted = Requirement(line)
        # The container already holds the master's own build of Determined, which has to stay.
        if wanted.name == "determined" or (wanted.marker and not wanted.marker.evaluate()):
            continue
        try:
            if not wanted.specifier.contains(metadata.version(wanted.name), prereleases=True):
                print(wanted)
        except metadata.PackageNotFoundError:
            print(wanted)
PYTHON
}

# A virtual environment that also sees the image's packages, even if those are in one themselves.
nlptrials_layer() {
    python3 - "$1" <<'PYTHON'
import pathlib, sys, venv

venv.create(sys.argv[1], symlinks=True)
inherited = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
packages = next(pathlib.Path(sys.argv[1]).glob("lib/python*/site-packages"))
lines = [f"import site; site.addsitedir({path!a})\n" for path in inherited]
(packages / "image.pth").write_text("".join(lines))
PYTHON
}

nlptrials_scratch() {
    mktemp -d "$PWD/.nlptrials.XXXXXX" 2>/dev/null || mktemp -d
}

nlptrials_start() {
    local missing layer caches="${XDG_CACHE_HOME:-${HOME:-}/.cache}"
    # Determined pins requests 2.31, which warns on import that it does not know chardet 7.
    export PYTHONWARNINGS="${PYTHONWARNINGS:+$PYTHONWARNINGS,}ignore:urllib3::requests"
    # torch names its compile cache after the user, and fails if passwd has no entry for them.
    export USER="${USER:-$(id -un 2>/dev/null || true)}"
    USER="${USER:-$UID}"
    if ! { mkdir -p "$caches" 2>/dev/null && [ -w "$caches" ]; }; then
        XDG_CACHE_HOME="$(nlptrials_scratch)"
        export XDG_CACHE_HOME TRITON_HOME="${TRITON_HOME:-$XDG_CACHE_HOME}"
        echo "nlptrials: cannot write $caches, so caches default to $XDG_CACHE_HOME" >&2
    fi

    missing="$(nlptrials_missing)" || return 1
    if [ -z "$missing" ]; then
        echo "nlptrials: the image has every requirement" >&2
        return 0
    fi
    layer="$(nlptrials_scratch)"
    echo "nlptrials: installing into $layer: ${missing//$'\n'/ }" >&2
    nlptrials_layer "$layer" || return 1
    echo "$missing" >"$layer/missing.txt"
    if ! PIP_USER=0 "$layer/bin/python3" -m pip install --quiet \
        --disable-pip-version-check --requirement "$layer/missing.txt" >&2; then
        echo "nlptrials: pip could not install the requirements. On a cluster with no internet," \
            "submit the output of 'nlptrials bundle --offline', or use an image that has them." >&2
        return 1
    fi
    # The entrypoint, and each rank that it launches, runs the first python3 on the PATH.
    export PATH="$layer/bin:$PATH"
}

nlptrials_start
