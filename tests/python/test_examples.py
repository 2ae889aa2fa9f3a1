import runpy

from support import ROOT


def test_the_paged_cache_decodes_the_text_that_the_model_learned(capsys):
    example = runpy.run_path(str(ROOT / "examples/decode.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(line in printed for line in example["LINES"])
