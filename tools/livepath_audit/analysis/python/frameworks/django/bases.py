"""The methods that the base classes of Django and its REST framework call on a subclass."""

from livepath_audit.analysis.python.library import framework_base

_HTTP = "get post put patch delete head options trace dispatch setup as_view "
_MODEL = (
    "save save_base delete clean clean_fields full_clean validate_unique validate_constraints from_db check "
    "refresh_from_db get_absolute_url natural_key get_deferred_fields unique_error_message asave adelete "
    "__str__ "
)
_USER = (
    "get_(username|full_name|short_name|session_auth_hash|(all|user|group)_permissions) is_(active|staff) "
    "is_(authenticated|anonymous|superuser) has_(perms?|module_perms|usable_password) (set|check)_password"
)
_VIEW = (
    "get_(queryset|object|context_data|context_object_name|form|form_class|form_kwargs|initial|ordering) "
    "get_(success_url|success_message|redirect_url|template_names|paginate_by|paginator|login_url) "
    "form_valid form_invalid render_to_response paginate_queryset test_func handle_no_permission "
    "has_permission get_permission_required http_method_not_allowed"
)
_API_VIEW = (
    "list create retrieve update partial_update destroy perform_(create|update|destroy|authentication) "
    "get_(queryset|object|serializer|serializer_class|serializer_context|permissions|throttles|renderers) "
    "get_(parsers|authenticators|paginated_response|view_name) (filter|paginate)_queryset initial "
    "initialize_request finalize_response handle_exception check_(object_)?permissions permission_denied"
)
_ADMIN = (
    r"(save|delete)_(model|form|formset|related|queryset) has_\w+_permissions? formfield_for_\w+ "
    r"(add|change|changeform|changelist|delete|history)_view response_(add|change|delete|action) "
    "get_(queryset|urls|form|formset|fields|fieldsets|readonly_fields|exclude|inlines|actions|ordering) "
    "get_(list_display|list_filter|search_results|object|changelist) view_on_site lookups queryset choices"
)
_FIELD = (
    "to_python from_db_value get_prep_value get_db_prep_(value|save) deconstruct formfield pre_save db_type "
    "validate clean contribute_to_class value_to_string get_internal_type prepare_value has_changed"
)

BASES = (
    framework_base(r"django\.db\.models\.(base\.)?Model", _MODEL, "", is_stored=True),
    framework_base(
        r"django\.contrib\.auth\.\w+\.(Abstract\w*User|PermissionsMixin)", _MODEL + _USER, is_stored=True
    ),
    framework_base(
        r"django\.(db\.models|contrib\.auth)\..*(Manager|QuerySet)",
        "get_queryset get_by_natural_key create_superuser delete update create bulk_create",
        r"a?(get|all|filter|exclude|count|exists|iterator|order_by|bulk_update|\w+_or_create)|create_user",
    ),
    framework_base(r"polymorphic\.(models\.)?PolymorphicModel", _MODEL, r"get_real_\w+", is_stored=True),
    framework_base(r"(mptt|treebeard|model_utils|django_extensions)\..*(Model|Node)", _MODEL, is_stored=True),
    framework_base(
        r"haystack\..*", r"get_model index_queryset prepare(_\w+)? get_updated_field", is_complete=False
    ),
    framework_base(
        r"(tastypie|import_export)\..*",
        r"(de)?hydrate(_\w+)? obj_\w+ is_authenticated (read|create|update|delete)_(list|detail)",
        is_complete=False,
    ),
    framework_base(r"django_filters\..*FilterSet", r"filter_queryset qs form", r"(get|filter)_\w+|is_valid"),
    framework_base(r"django_tables2\..*", r"(render|value|order)(_\w+)? before_render", is_complete=False),
    framework_base(r"django\.apps\.(config\.)?AppConfig", "ready", "get_models?|import_models"),
    framework_base(r"django\.db\.migrations\.(migration\.)?Migration", "apply unapply mutate_state"),
    framework_base(
        r"django\.core\.management\.(base\.)?BaseCommand",
        "handle add_arguments execute create_parser run_from_argv",
        "check|check_migrations|get_version|get_check_kwargs|print_help|add_base_argument",
    ),
    framework_base(
        r"django\.core\.management\..*Command",
        "handle handle_label handle_app_config add_arguments execute create_parser run_from_argv",
        is_complete=False,
    ),
    framework_base(r"django\.(views|contrib\.\w+\.(views|mixins))\..*(View|Mixin)", _HTTP + _VIEW),
    framework_base(
        r"django\.(forms|contrib\.auth\.forms)\..*Form(Set)?",
        r"clean(_\w+)? save is_valid full_clean has_changed _post_clean",
        r"(get|add|as|is|has)_\w+|media|\w+_(fields|form|forms|allowed|mail|new|existing|objects|unique)",
    ),
    framework_base(r"django\.(forms|db\.models)\..*Field", _FIELD, is_complete=False),
    framework_base(
        r"django\.forms\..*",
        "render get_context value_from_datadict format_value decompress build_attrs create_option",
        is_complete=False,
    ),
    framework_base(r"django\.contrib\.(\w+\.)?admin\..*", _ADMIN, is_complete=False),
    framework_base(r"django\.utils\.deprecation\.MiddlewareMixin", r"process_\w+"),
    framework_base(r"django\.template\..*Node", "render", is_complete=False),
    framework_base(
        r"django\.contrib\.(syndication\..*Feed|sitemaps\..*Sitemap)",
        r"items item_\w+ title link description get_object location lastmod priority changefreq",
        is_complete=False,
    ),
    framework_base(
        r"rest_framework\.(views|viewsets|generics|mixins)\..*",
        _HTTP + _API_VIEW,
        r"(get|check|perform|determine)_\w+|throttled|http_method_not_allowed",
    ),
    framework_base(
        r"rest_framework\.(serializers|fields|relations)\..*",
        r"create update save validate(_\w+)? to_representation to_internal_value run_validation is_valid "
        r"get_\w+",
        r"(build|run|include|use)_\w+|data|errors|fields|bind|many_init|choices|display_value",
        reads_fields=True,
    ),
    framework_base(
        r"rest_framework\.(permissions|authentication|throttling|filters|pagination|renderers|parsers)\..*",
        "has_permission has_object_permission authenticate(_header|_credentials)? allow_request render parse "
        "get_cache_key filter_queryset paginate_queryset get_paginated_response",
        is_complete=False,
    ),
)
