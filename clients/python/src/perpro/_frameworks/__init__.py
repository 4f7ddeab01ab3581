"""What the adapters for agent frameworks share. It imports none of the frameworks."""


def missing_extra(module: str, extra: str) -> ImportError:
    return ImportError(f'{module} needs its extra: pip install "perpro[{extra}]"', name=module)
