"""``import chainermn`` under Kusari."""

__import__("kusari.compat.facade").compat.facade.become(__name__)
if __import__("os").environ.keys() & {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}:
    __import__("kusari.distributed")  # from here on, a rank that fails ends the job
