"""The operator. To follow a pod from its event to its binding, read these modules in order.

watches    records each event in the ClusterCache, and wakes the planner
planner    takes a snapshot, decides on a thread, and admits each proposal again on the live ledger
recording  writes a decision into the gang's record, which holds its room
commit     stores the record as a Gang, stops the victims, and then pins and ungates the pods
stopping   suspends or evicts a victim, tells it why, and resumes it once its pods have gone
outputs    turn what the watches then report into each Gang's status and Events

All of it runs on one event loop, which owns the ClusterCache. `process` starts and stops the parts.
"""
