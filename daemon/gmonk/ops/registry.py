"""Every op. A new one is a module with a Form, a member of Op, and an entry here."""

from gmonk.ops.additive import Additive
from gmonk.ops.array_append import ArrayAppend
from gmonk.ops.form import Form
from gmonk.ops.jsonb_merge import JsonbMerge
from gmonk.ops.model import Op
from gmonk.ops.multiplicative import Multiplicative
from gmonk.ops.set import Set

FORMS: dict[Op, type[Form]] = {form.op: form for form in (Additive, Multiplicative, JsonbMerge, ArrayAppend, Set)}
