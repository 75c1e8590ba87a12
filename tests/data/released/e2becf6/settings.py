# The tests set this to plant a regression in every workload.
BAD = False
