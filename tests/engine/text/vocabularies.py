from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers


def gemma_tokenizer():
    """Shaped like Gemma 3's: a mark stands for a space, and runs of the mark are added tokens."""
    mark = "\u2581"
    names = [*(f"<0x{byte:02X}>" for byte in range(256)), "a", "<|im_start|>", "<|im_end|>", mark, f"{mark}a"]
    vocabulary = {name: token for token, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [(mark, "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", mark)
    steps = [decoders.Replace(mark, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(mark * length) for length in range(2, 32)])
    return tokenizer
