import shlex

import pytest

from tests.support.command import WIRE_MODELS
from tests.support.manual import example
from tests.support.pictures import picture, png
from tests.support.server import call, calls, finish, http_error, say


def without_vision(*steps):
    steps = iter(steps)
    refusal = http_error(500, {"error": {"message": "image input is not supported"}})
    return lambda request: refusal if request.images else next(steps)


@pytest.mark.parametrize("model", WIRE_MODELS)
def test_the_manuals_example_shows_the_model_an_attached_image_and_one_that_it_reads(project, model):
    project.write({"mockup.png": png(), "current.png": png(5, 4)})
    script = [call("read_file", path="current.png"), finish()]
    ran = project.agent(*shlex.split(example("running.md", "sh"))[1:], "-m", model, script=script).ended()
    assert [request.images for request in ran.requests] == [[picture()], [picture(), picture(5, 4)]]
    assert ran.results == [f"[current.png: image/png, 5x4, {len(png(5, 4))} bytes]"]


def test_a_model_without_vision_ends_on_an_attachment_and_another_can_resume(project):
    ran = project.write({"a.png": png()}).run(without_vision(), "--attach", "a.png").ended("REQUEST_REJECTED")
    assert len(ran.requests) == 1
    assert "does not take the attached image" in ran.stderr
    step = ran.next_steps[0].partition(": ")[2].replace("PROVIDER/NAME", WIRE_MODELS[1])
    resumed = project.paste(step, [say("Black.")])
    assert resumed.ended().requests[0].images == [picture()]


def test_a_model_without_vision_goes_on_after_reading_an_image_and_after_a_resume(project):
    project.write({"a.png": png()})
    ran = project.run(
        without_vision(call("read_file", path="a.png"), finish()), "--set", "model.max_attempts=1"
    )
    assert "cannot be shown this image" in ran.ended().results[0]
    project.resume(ran.session, without_vision(say("Done.")), "More.").ended()


def test_old_images_give_way_when_the_window_fills(project):
    project.write({f"{side}.png": png(side, 1) for side in range(1, 8)})
    reads = [call("read_file", path=f"{side}.png") for side in range(1, 8)]
    script = [*(calls(read, usage=None) for read in reads), finish()]
    ran = project.run(script, "--set", "model.context_window=10000").ended()
    assert "image dropped to save room" in ran.results[0]
    assert picture(1, 1) not in ran.requests[-1].images
    assert ran.requests[-1].images[-1] == picture(7, 1)


def test_an_oversized_attachment_is_refused_as_an_image(project):
    ran = project.write({"a.png": png() + bytes(5_000_000)}).run([], "--attach", "a.png").ended("USAGE")
    assert "an image over the limit" in ran.stderr
