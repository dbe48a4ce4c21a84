"""The analysis of live experiments. `service` is the way in.

    SQL -> reading -> linking -> evidence -> measuring -> comparing -> looks, alarms -> verdict -> report

`linking` keeps what has been read, in `sides`, `sums` and `attributes`.
Only `reading`, `ledger_store` and `service` touch the database. From `evidence` on all is pure, so the
calibration runs the same decisions on simulated evidence. `finding` and `model` load no numeric library.
"""
