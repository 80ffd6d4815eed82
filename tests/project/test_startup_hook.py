import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from setuptools.config.setupcfg import read_configuration

from support.made_up import write_wheel
from support.tiny import ROOT


@pytest.fixture
def start(tmp_path):
    """Source the hook as Determined does, with no package index, and then run `command`."""
    shutil.copy(ROOT / "trials" / "startup-hook.sh", tmp_path)
    write_wheel(tmp_path / "wheels", "nlptrials_test_extra")

    def run(requirements, command, **variables):
        (tmp_path / "requirements.txt").write_text(requirements)
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(tmp_path / "home"),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(tmp_path / "wheels"),
        }
        return subprocess.run(
            ["bash", "-euc", f". ./startup-hook.sh; {command}"],
            cwd=tmp_path,
            env=environment | variables,
            capture_output=True,
            text=True,
        )

    return run


def test_the_package_and_the_hook_need_the_same_libraries():
    lines = (ROOT / "trials" / "requirements.txt").read_text().splitlines()
    declared = read_configuration(ROOT / "setup.cfg")["options"]["install_requires"]
    assert declared == [line for line in lines if not line.startswith("#")]


def test_every_requirement_has_a_pin_within_its_range():
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    options = read_configuration(ROOT / "setup.cfg")["options"]
    for wanted in map(Requirement, options["install_requires"] + options["extras_require"]["dev"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier
    assert f"torch=={pins['torch']}\n" in (ROOT / "docker" / "Dockerfile").read_text()


def test_a_complete_image_is_left_alone_whatever_its_determined(start):
    requirements = (ROOT / "trials" / "requirements.txt").read_text() + "determined>=99\n"
    done = start(requirements, "command -v python3")
    assert Path(done.stdout.strip()).parent == Path(sys.executable).parent, done.stderr


def test_what_is_missing_is_installed_beside_the_image_with_no_home(start, tmp_path):
    script = (
        "import nlptrials_test_extra as new, platformdirs as old;"
        "print(new.__file__, old.__file__, old.user_cache_dir(), sep=chr(10))"
    )
    done = start(
        "platformdirs\nnlptrials_test_extra>=1\n", f"python3 -c '{script}'", HOME=os.devnull
    )
    assert done.returncode == 0, done.stderr
    new, old, caches = map(Path, done.stdout.splitlines())
    assert new.is_relative_to(tmp_path) and not old.is_relative_to(tmp_path)
    assert caches.is_relative_to(tmp_path) and caches.is_dir()


def test_a_failed_install_stops_the_trial_and_names_the_fix(start):
    done = start("nlptrials_test_extra>=2\n", "echo started")
    assert done.returncode and not done.stdout and "bundle --offline" in done.stderr


def test_requests_does_not_warn_of_chardet_and_the_users_filters_stay(start):
    script = "import requests, warnings; warnings.warn(chr(97)); warnings.warn(chr(98))"
    said = start("", f"python3 -c '{script}'", PYTHONWARNINGS="ignore:a").stderr
    assert "chardet" not in said and "UserWarning: a" not in said and "UserWarning: b" in said


def test_a_user_with_no_passwd_entry_gets_a_name(start):
    script = "import getpass, pwd; pwd.getpwuid = {}.__getitem__; print(getpass.getuser())"
    assert start("", f"python3 -c '{script}'").stdout.strip()
    assert start("", f"python3 -c '{script}'", USER="given").stdout.strip() == "given"
