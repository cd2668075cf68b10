"""Serves a Django project's WSGI application with its static files, which Django leaves to another server."""

import os
from typing import Any

from django.conf import settings
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.http import Http404
from django.utils.module_loading import import_string
from django.views.static import serve


class WithStaticFiles(StaticFilesHandler):
    def serve(self, request: Any) -> Any:
        """Looks among the collected files, and then where `runserver` does."""
        if settings.STATIC_ROOT:
            try:
                return serve(request, self.file_path(request.path), document_root=settings.STATIC_ROOT)
            except Http404:
                pass
        return super().serve(request)


application = import_string(os.environ["MEITNER_WSGI_APPLICATION"])
if settings.STATIC_URL and settings.STATIC_URL != "/":
    application = WithStaticFiles(application)
