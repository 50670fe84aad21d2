import pytest
import transformers

from pgc_export.prompts import in_lower_case


@pytest.mark.full
@pytest.mark.parametrize(("name", "label"), [("siglip", "A Van"), ("siglip2", "a van")])
def test_prompts_are_lowered_only_where_the_tokenizer_does_not(name, label):
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"google/{name}-base-patch16-224")
    assert in_lower_case([["A Van"]], tokenizer) == [[label]]
    assert tokenizer(label) == tokenizer("a van")
