"""`finetune`: from a file of records to LoRA adapters, on the Learner."""
