from tests.ops.harness import Input, case, integers

STEPS_FIRST = Input((5, 4, 3), (7, 6, 3))
BATCH_FIRST = Input((4, 5, 2, 3), (6, 7, 2, 3))
LENGTHS = Input((4,), (6,), integers(1, 6))
RAGGED = {"use_sequence_length": True}

CASES = [
    case("SequenceMask", STEPS_FIRST, LENGTHS, **RAGGED, value=-2.5),
    case("SequenceMask", BATCH_FIRST, Input((4,), (6,), integers(0, 6)), **RAGGED, axis=1),
    case("SequenceLast", STEPS_FIRST),
    case("SequenceLast", STEPS_FIRST, LENGTHS, **RAGGED),
    case("SequenceLast", BATCH_FIRST, LENGTHS, **RAGGED, axis=1),
    case("SequenceReverse", STEPS_FIRST),
    case("SequenceReverse", STEPS_FIRST, LENGTHS, **RAGGED),
]
