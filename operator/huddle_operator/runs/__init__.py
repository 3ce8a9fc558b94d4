"""Records the runs of any cluster, and reports on a file of runs. `files.runs` has the file's format.

`huddle record`:
recorder   runs the watches, and notices when they fail
sightings  reads pods, workloads and nodes as plain facts
stretches  turns a gang's facts into lines of the file
journal    locks the file, mends it after a crash, and appends to it

`huddle report`:
network    the nodes as they change, and how scattered a run is on them
load       reads a file of runs into arrays
figures    sums them by team and by period
compare    replays the jobs under Huddle, and judges the difference
tables     words the result, and `page` draws it
"""
