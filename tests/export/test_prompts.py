import pytest
import transformers

from pgc_export.prompts import in_lower_case, prompts_by_label


def test_a_labels_own_article_replaces_the_templates():
    person, car, no_bin, andes = prompts_by_label(
        ["a person", "The_car", "no bin", "andes"], None, None
    )
    assert (person[0], person[2]) == ("a photo of a person.", "a close view of a person.")
    assert (car[0], car[3]) == ("a photo of The car.", "The car seen from a distance.")
    assert (no_bin[0], andes[0]) == ("a photo of no bin.", "a photo of a andes.")


@pytest.mark.full
@pytest.mark.parametrize(("name", "label"), [("siglip", "A Van"), ("siglip2", "a van")])
def test_prompts_are_lowered_only_where_the_tokenizer_does_not(name, label):
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"google/{name}-base-patch16-224")
    assert in_lower_case([["A Van"]], tokenizer) == [[label]]
    assert tokenizer(label) == tokenizer("a van")
