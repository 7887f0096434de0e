import lightning
import torch
import toy
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = toy.network()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = mse_loss(self.network(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        toy.report(loss)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("validation_loss", mse_loss(self.network(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    devices=toy.RANKS, strategy="ddp", max_epochs=2, gradient_clip_val=1.0, logger=False, enable_progress_bar=False
)
trainer.fit(
    Regression(),
    DataLoader(toy.dataset(), batch_size=16, num_workers=1, pin_memory=True),
    DataLoader(toy.dataset(), batch_size=64),
)
