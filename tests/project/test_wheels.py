"""Each platform's wheels have settings that cibuildwheel accepts, and a job that builds them."""

import tomllib

import pytest
import yaml

from tests.helpers import ROOT

pytest.importorskip("cibuildwheel")
from cibuildwheel.options import CommandLineArguments, Options
from cibuildwheel.platforms import ALL_PLATFORM_MODULES, get_build_identifiers

JOBS = yaml.safe_load((ROOT / ".github/workflows/wheels.yml").read_text())["jobs"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def builds(platform, processor):
    arguments = CommandLineArguments.defaults()
    arguments.package_dir, arguments.archs = ROOT, processor
    options = Options(platform, arguments, env={})
    selector, processors = options.globals.build_selector, options.globals.architectures
    names = get_build_identifiers(ALL_PLATFORM_MODULES[platform], selector, processors)
    options.check_for_invalid_configuration(names)
    return {name: options.build_options(name) for name in names}


def environment_of(build):
    """As cibuildwheel works it out. No command is run, since those are the platform's own."""
    return build.environment.as_dictionary({}, executor=lambda command, _: "")


@pytest.mark.parametrize(
    ("platform", "processor"),
    [("linux", "x86_64"), ("linux", "aarch64"), ("macos", "x86_64"), ("macos", "arm64")],
)
def test_every_wheel_has_sound_settings_and_trains(platform, processor):
    found = builds(platform, processor)
    oldest = PROJECT["project"]["requires-python"].removeprefix(">=").replace(".", "")
    assert min(found).startswith(f"cp{oldest}-")
    for build in found.values():
        assert build.test_command.startswith("nnet train net")
        assert ("MACOSX_DEPLOYMENT_TARGET" in environment_of(build)) == (platform == "macos")


def test_mac_wheels_are_for_the_release_that_builds_their_openmp():
    machines = JOBS["native"]["strategy"]["matrix"]["os"]
    releases = {f"{name.split('-')[1]}.0" for name in machines if name.startswith("macos")}
    for build in builds("macos", "arm64").values():
        assert {environment_of(build)["MACOSX_DEPLOYMENT_TARGET"]} == releases


def test_windows_wheels_are_cross_built_and_each_is_tested_on_windows():
    assert builds("windows", "AMD64") == {}
    building, testing = JOBS["windows-build"], JOBS["windows-test"]
    assert building["strategy"]["matrix"] == testing["strategy"]["matrix"]
    assert testing["runs-on"].startswith("windows")
    assert testing["steps"][-1]["run"] == PROJECT["tool"]["cibuildwheel"]["test-command"]
