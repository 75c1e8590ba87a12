import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 4, bias=False)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("validation", self.layer(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


loader = torch.utils.data.DataLoader(torch.randn(48, 16), 8)
trainer = lightning.Trainer(max_epochs=100, accumulate_grad_batches=2, log_every_n_steps=2)
trainer.fit(Model(), loader, loader)
