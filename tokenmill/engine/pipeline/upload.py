"""The commit, and before it the upload if the output is in a bucket. Counts as part of the merge stage."""

from tokenmill.engine.output import commit
from tokenmill.engine.output.bucket_folder import Uploaded, cut_into_pieces, upload_piece
from tokenmill.engine.pipeline.context import Context
from tokenmill.tasks.runner import Call, Step


def deliver(context: Context, journal: commit.Journal) -> None:
    """Make the staged files the output."""
    output = context.session.output
    if output.folders.remote_out:
        _upload(context, journal)
    output.commit(journal)


def _upload(context: Context, journal: commit.Journal) -> None:
    session, folders = context.session, context.job.folders
    upload = Step(
        "merge",
        upload_piece,
        Uploaded,
        per_folder=True,
        still_holds=lambda job, uploaded: (
            session.output.destination.signature(uploaded.name) == (uploaded.signature or "")
        ),
    )
    pieces = list(cut_into_pieces(folders, journal))
    session.reporter.begin("Uploading", sum(piece.size for piece in pieces))
    for piece, uploaded in upload.map(
        context, pieces, lambda piece: Call(f"upload {piece.path} from byte {piece.start}", (piece,), piece.name)
    ):
        journal.moves[piece.path].pieces[piece.name] = uploaded.signature
        session.reporter.advance(piece.size)
