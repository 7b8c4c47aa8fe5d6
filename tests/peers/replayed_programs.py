"""Published models, replayed and eager: `lamina run replayed_programs.py`. It fails if they differ."""

import copy

import timm
import torch
import torchvision
import transformers as t

import lamina

IDS, IMAGES = torch.randint(1, 20, (2, 6)), torch.randn(2, 3, 32, 32)
TEXTS = {"input_ids": IDS, "attention_mask": (torch.arange(6) < torch.tensor([[6], [4]])).long(), "labels": IDS}
SIZES = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
MODELS = [
    (t.BertForMaskedLM(t.BertConfig(**SIZES)), TEXTS),
    (t.LlamaForCausalLM(t.LlamaConfig(**SIZES)), TEXTS),
    (timm.create_model("test_vit", img_size=32, depth=1, drop_path_rate=0.1, num_classes=4), {"x": IMAGES}),
    (torchvision.models.DenseNet(4, (1,), 8, drop_rate=0.1, num_classes=4), {"x": IMAGES}),
]


def losses(model, inputs, wrap):
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)

    def step(inputs):
        optimizer.zero_grad()
        loss = output.loss if hasattr(output := model(**inputs), "loss") else output.square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    torch.manual_seed(0)
    step, infer = wrap(step), wrap(model)
    found = [step(inputs) for _ in range(5)]
    assert lamina.explain(step, inputs).path == "replayed"
    with torch.no_grad():
        found += [infer.eval()(**inputs)[0].sum() for _ in range(4)]
        assert lamina.explain(infer, **inputs).path == "replayed"
    return torch.stack(found)


for model, inputs in MODELS:
    eager, compiled = (losses(copy.deepcopy(model), inputs, wrap) for wrap in (lambda x: x, torch.compile))
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)
