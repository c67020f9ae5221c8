"""Which package is a docstring from? MiniLM with LoRA adapters and a new last layer."""

import functools
from pathlib import Path

import peft
import torch
import transformers

PRETRAINED = Path(__file__).parent / "hub/sentence-transformers/all-MiniLM-L6-v2"  # where the model's `files` arrive
TOPICS = ["asyncio", "email", "logging", "unittest"]
TOKENS = 24


@functools.cache
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(PRETRAINED)


def encode(text):
    return tokenizer()(text, max_length=TOKENS, truncation=True, padding="max_length")["input_ids"]


class Classifier(torch.nn.Module):
    def __init__(self, rank):
        super().__init__()
        pretrained = transformers.AutoModel.from_pretrained(PRETRAINED, add_pooling_layer=False)
        adapters = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["query", "value"])
        self.encoder = peft.get_peft_model(pretrained, adapters)  # This freezes all but the adapters.
        self.classifier = torch.nn.Linear(pretrained.config.hidden_size, len(TOPICS))
        self.train()  # A pretrained model comes with its dropout off.

    def forward(self, rows):
        tokens = rows.long()
        is_text = tokens != self.encoder.config.pad_token_id
        states = self.encoder(input_ids=tokens, attention_mask=is_text).last_hidden_state
        mean = (states * is_text.unsqueeze(2)).sum(dim=1) / is_text.sum(dim=1, keepdim=True)
        return self.classifier(mean)


class Sentences:
    def parse(self, record):
        topic, text = record.split("\t", 1)
        return encode(text), TOPICS.index(topic)
