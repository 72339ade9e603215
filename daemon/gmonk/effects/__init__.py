"""External effects: how they are recorded, declared, judged and compensated."""
