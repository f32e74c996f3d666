"""A Celery application with only the settings that reliable delivery needs on any broker.

As a program, it sends as many tasks as its argument says, at most 100 a second.
"""

import os
import sys
import time

from celery import Celery

app = Celery("celery_app")
app.conf.update(broker_transport_options={"confirm_publish": True}, task_acks_late=True)


@app.task  # type: ignore[untyped-decorator]
def note(number: int) -> None:
    with open(os.environ["TEST_LEDGER"], "a") as ledger:
        ledger.write(f"{number}\n")


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        note.delay(number)
        time.sleep(0.01)
