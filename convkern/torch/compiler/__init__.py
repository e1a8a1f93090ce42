"""The backend of `torch.compile(model, backend="convkern")`.

Inductor traces a model and splits it into a forward and a backward graph. Each is rewritten before
Inductor generates its code, in the steps that `backend.rewrite` lists.
"""
