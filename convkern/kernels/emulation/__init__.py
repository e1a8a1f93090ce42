"""float32 accuracy from the tensor cores' narrower types, and its guard."""
