from pipeline.records.scores import build_score_tags
from pipeline.report.tables.table import Table, make_text_cell


def test_save_escapes_latex_special_characters(tmp_path):
    class_names = (r"\input{x} 5% $_", "[a]", "*<&#")
    rows = [{"Class": make_text_cell("class", name)} for name in class_names]
    score_tags = build_score_tags(synthetic=False, split_by="leaf")
    Table(tmp_path / "table", "A & B", rows).save(score_tags)
    latex = (tmp_path / "table.tex").read_text("utf-8")
    assert r"\caption{A \& B}" in latex
    _, body = latex.split("\\midrule\n")
    assert body.splitlines()[:3] == [
        r"\textbackslash{}input\{x\} 5\% \$\_ \\",
        r"{[}a] \\",
        r"{*}\textless{}\&\# \\",
    ]
