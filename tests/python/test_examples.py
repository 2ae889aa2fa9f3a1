import runpy

from support import ROOT


def test_the_paged_cache_decodes_the_text_that_the_model_learned(capsys):
    example = runpy.run_path(str(ROOT / "examples/decode.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(line in printed for line in example["LINES"])


def test_an_mlp_learns_with_sparse_weights(capsys):
    runpy.run_path(str(ROOT / "examples/sparse_mlp.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 97
