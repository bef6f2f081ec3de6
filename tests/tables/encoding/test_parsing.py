import numpy as np
import pytest

from deconfuse.tables.columns import hinted
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.encoding.parsing import parsed_if_clean


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.5", "", "2"], "f"),
        (["1,5", "NA", "1.234"], "f"),
        (["13/02/2024 10:11:12.345678", "", "01/02/1924"], "M"),
        (["1.5"] * 9 + ["oops"], "O"),
        (["12"] * 3001 + ["007"], "O"),
        (["north", "south"], "O"),
    ],
)
def test_a_parsed_column_is_encoded_as_its_text_is(cells, kind):
    text = hinted(np.array(cells, object), decimal="," if "1,5" in cells else None)
    parsed = parsed_if_clean("a", text)
    assert parsed.dtype.kind == kind
    encoder = Encoder.fit({"a": text})
    assert Encoder.fit({"a": parsed}).state() == encoder.state()
    np.testing.assert_equal(encoder.transform({"a": parsed}), encoder.transform({"a": text}))
