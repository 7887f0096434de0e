import torch
import toy
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
texts = [(torch.arange(24) + start) % 64 for start in range(128)]
arguments = TrainingArguments(
    output_dir="trainer",
    use_cpu=toy.DEVICE_TYPE == "cpu",
    max_steps=12,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    learning_rate=0.01,
    logging_steps=1,
    save_steps=6,
    disable_tqdm=True,
)
trainer = Trainer(LlamaForCausalLM(config), arguments, train_dataset=[{"input_ids": t, "labels": t} for t in texts])
trainer.train()
for entry in trainer.state.log_history[:-1]:
    toy.report(torch.tensor(entry["loss"], device=trainer.model.device))
