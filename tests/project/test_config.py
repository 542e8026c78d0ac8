import pytest

from loopclosure import Config, LoopClosureError
from loopclosure.resources import PRESETS

TEXT = "# Mine\nfeatures:\n  count: 500\nrecognition:\n  signatures: no\nmap:\n"


@pytest.mark.parametrize(
    "data",
    [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT.encode("utf-16"), b"---\n" + TEXT.encode()],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "my.yaml").write_bytes(data)
    assert Config.load(tmp_path / "my.yaml") == Config(features={"count": 500}, recognition={"signatures": False})


def test_flags_win_and_absent_flags_change_nothing():
    config = Config(features={"count": 500, "levels": 2}).updated(features={"count": 700, "levels": None})
    assert (config.features.count, config.features.levels) == (700, 2)


@pytest.mark.parametrize("preset", [path.stem for path in PRESETS.glob("*.yaml")])
def test_presets_change_something_and_survive_saving(tmp_path, preset):
    (tmp_path / "saved.yaml").write_text(Config.load(preset).to_yaml())
    assert Config.load(tmp_path / "saved.yaml") == Config.load(preset) != Config()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("features: {cuont: 3}", "did you mean 'features.count'"),
        ("featurs: {count: 300}", "did you mean 'features'"),
        ("featurs:", "did you mean 'features'"),
        ("strictness: 2", "did you mean 'recognition.strictness'"),
        ("features: {count: 3}", "features.count: .* greater than or equal to 50"),
        ("features: {count: many}", "features.count: .*integer"),
        ("features: {levels: yes}", "features.levels: .*number"),
        ("recognition: {strictness: .nan}", "finite"),
        ("features: {count: 100}\nfeatures: {levels: 2}", "'features' is given twice .line 2"),
        ("features:\n\tcount: 100", "line 2"),
        ("- features", "expected sections"),
        ("features: !!python/object:os.system {}", "could not determine a constructor"),
        ("[" * 20_000, "nested too deeply"),
        ("#" * 70_000, "at most 65536 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "my.yaml").write_text(text)
    with pytest.raises(LoopClosureError, match=f"my.yaml: .*{cause}"):
        Config.load(tmp_path / "my.yaml")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(LoopClosureError, match=r"neither a config file nor a preset \(day-night"):
        Config.load("night")
