"""marshmallow, whose schemas run the methods that a decorator or a field's string names."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, framework_base, words


class Marshmallow(Framework):
    library = Library(
        calling_packages=words("marshmallow"),
        attribute_keywords=words("attribute"),
        made_by_calls=words("flask_marshmallow.Marshmallow"),
        bases=(
            framework_base(
                r"(flask_)?marshmallow(_sqlalchemy)?\.(.*\.)?\w*Schema",
                "handle_error get_attribute on_bind_field",
                r"loads?|dumps?|validate|jsonify|make_instance|get_instance|_serialize|_deserialize",
                reads_fields=True,
            ),
        ),
    )
