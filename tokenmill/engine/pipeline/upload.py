"""The commit, and before it the upload if the output is in a bucket. Counts as part of the merge stage."""

from tokenmill.engine.output import commit
from tokenmill.engine.output.bucket_folder import Uploaded, cut_into_pieces, upload_piece
from tokenmill.engine.pipeline.context import Conductor
from tokenmill.tasks.runner import Call, Step


def deliver(conductor: Conductor, journal: commit.Journal) -> None:
    """Make the staged files the output."""
    output = conductor.session.output
    if output.folders.remote_out:
        _upload(conductor, journal)
    output.commit(journal)


def _upload(conductor: Conductor, journal: commit.Journal) -> None:
    session, folders = conductor.session, conductor.job.folders
    upload = Step(
        "merge",
        upload_piece,
        Uploaded,
        per_folder=True,
        still_holds=lambda job, uploaded: session.output.destination.stamp(uploaded.name) == (uploaded.stamp or ""),
    )
    pieces = list(cut_into_pieces(folders, journal))
    session.reporter.begin("Uploading", sum(piece.size for piece in pieces))
    for piece, uploaded in upload.map(
        conductor, pieces, lambda piece: Call(f"upload {piece.path} from byte {piece.start}", (piece,), piece.name)
    ):
        journal.moves[piece.path].pieces[piece.name] = uploaded.stamp
        session.reporter.advance(piece.size)
